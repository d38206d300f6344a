#include <boost/filesystem/operations.hpp>
#include <half.hpp>
#include <half/half.hpp>

extern "C" const char *miopen_options() { return boost::filesystem::exists("/") ? OPTIONS : ""; }
