/* A stand-in for a library that passes calls on. ENTRY and BACKEND are given when compiling. */
int BACKEND(double *vector);

int ENTRY(double *vector) { return BACKEND(vector); }
