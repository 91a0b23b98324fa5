# The quickest build that the tests can use: unoptimised, and without what only its tools need.
set(LLAMA_BUILD_COMMON OFF)
set(CMAKE_CXX_FLAGS_RELEASE -O0)
