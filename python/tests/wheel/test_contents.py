"""What the self-contained wheel holds."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

from loading import BUNDLED, PACKAGE, is_ours, short_name

# What every Linux with glibc and a C++ program has.
FROM_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+|util|z))\.so.*")


def test_it_takes_only_the_basic_libraries_from_the_system():
    entry_points = [*PACKAGE.glob("*.so"), *BUNDLED.glob("ucx/*")]
    listing = subprocess.run(["ldd", "-r", *entry_points], capture_output=True, text=True, check=True).stdout
    assert "not found" not in listing
    assert [it for it in re.findall(r"undefined symbol: (\w+)", listing) if not re.match("_?Py", it)] == []
    linked = {Path(it).resolve() for it in re.findall(r"=> (/.*) \(0x", listing)}
    assert [it for it in linked if not is_ours(it) and not FROM_THE_SYSTEM.fullmatch(it.name)] == []
    assert {it for it in linked if is_ours(it)} == set(BUNDLED.glob("lib*"))


def test_the_only_module_of_ucx_is_the_one_for_shared_memory():
    assert [short_name(it) for it in BUNDLED.glob("ucx/*")] == ["libuct_cma"]


def test_every_bundled_library_has_its_licence():
    (index,) = (it.locate() for it in importlib.metadata.files("meshckpt") if it.match("licenses/bundled/INDEX.txt"))
    rows = [line.split() for line in index.read_text().splitlines() if not line.startswith("#")]
    licences = {library: (index.parent / file).read_text() for library, file, _ in rows}
    compiled_in = {"CLI11", "fmt", "nanobind", "nlohmann_json", "robin-map"}
    assert set(licences) == {short_name(it) for it in BUNDLED.glob("lib*")} | compiled_in
    for library, text in licences.items():
        assert "copyright" in text.lower(), library
        for cited in re.findall(r"/usr/share/(common-licenses/[\w.-]*\w)", text):
            assert (index.parent / cited).exists(), library
