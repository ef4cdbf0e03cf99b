find_package(Threads REQUIRED)
fusec_library(FusecSupport LINK Threads::Threads)
