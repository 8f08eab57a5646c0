"""meshckpt inside trainers. Each module needs its own framework, and importing this package imports none."""
