/* A stand-in for libtinfo.so.5. */
int tigetnum(const char *capability) { return capability ? -1 : -2; }
