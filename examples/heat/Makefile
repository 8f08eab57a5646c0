# make PKG_CONFIG_PATH=PREFIX/lib/pkgconfig
CC = mpicc
CFLAGS = -std=c99 -O2 -Wall -Wextra -Wpedantic

heat: heat.c
	$(CC) $(CFLAGS) $< -o $@ $$(pkg-config --cflags --libs meshckpt) -Wl,-rpath,$$(pkg-config --variable=libdir meshckpt)
