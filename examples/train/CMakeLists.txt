meshckpt_add_program(meshckpt-train main.cpp input.cpp network.cpp options.cpp)
install(TARGETS meshckpt-train)
