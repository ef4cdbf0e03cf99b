add_subdirectory(lit)
add_subdirectory(mock)
add_subdirectory(random)
add_subdirectory(unit)
