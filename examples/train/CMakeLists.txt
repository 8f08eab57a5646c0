# device_shards.cpp borrows the library's loader of CUDA, so that the example builds without a toolkit.
meshckpt_add_internal_program(meshckpt-train main.cpp device_shards.cpp input.cpp network.cpp options.cpp)
install(TARGETS meshckpt-train)
