/* The release that these headers belong to, for C and C++. */
#ifndef MESHCKPT_VERSION_H
#define MESHCKPT_VERSION_H

#define MESHCKPT_VERSION_MAJOR 0
#define MESHCKPT_VERSION_MINOR 6
#define MESHCKPT_VERSION_PATCH 2
/* For comparing: release 1.2.3 is 10203. */
#define MESHCKPT_VERSION (MESHCKPT_VERSION_MAJOR * 10000 + MESHCKPT_VERSION_MINOR * 100 + MESHCKPT_VERSION_PATCH)

#endif
