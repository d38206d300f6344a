# Fetches nothing, and leaves the list of what it was asked for in the prefix, its last argument.
math(EXPR last "${CMAKE_ARGC} - 1")
configure_file(requirements.txt "${CMAKE_ARGV${last}}/share/fetched.txt" COPYONLY)
