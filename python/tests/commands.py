import subprocess
import sys


def run_command(*arguments, status=0):
    """What `python -m meshckpt` prints, or if it is to fail, what it says about that."""
    done = subprocess.run([sys.executable, "-m", "meshckpt", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr if status else done.stdout
