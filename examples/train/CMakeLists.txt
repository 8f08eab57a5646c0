meshckpt_add_program(meshckpt-train main.cpp device_shards.cpp input.cpp network.cpp options.cpp)
target_include_directories(meshckpt-train PRIVATE ${PROJECT_SOURCE_DIR}/src)
install(TARGETS meshckpt-train)
