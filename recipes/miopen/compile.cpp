// compile SOURCE OUTPUT OPTION...: compiles a kernel with hiprtc, as MIOpen does at run time.
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

int main(int argc, const char **argv) {
    if (argc < 3) return 2;
    std::ifstream file(argv[1]);
    const std::string source(std::istreambuf_iterator<char>(file), {});

    hiprtcProgram program;
    size_t size = 0;
    if (hiprtcCreateProgram(&program, source.c_str(), "kernel.cpp", 0, nullptr, nullptr)) return 1;
    if (hiprtcCompileProgram(program, argc - 3, argv + 3) != HIPRTC_SUCCESS) {
        hiprtcGetProgramLogSize(program, &size);
        std::string log(size, '\n');
        hiprtcGetProgramLog(program, &log[0]);
        std::cerr << log;
        return 1;
    }
    hiprtcGetCodeSize(program, &size);
    std::string code(size, '\0');
    hiprtcGetCode(program, &code[0]);
    std::ofstream(argv[2], std::ios::binary) << code;
}
