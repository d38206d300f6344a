const char *miopen_options(void) { return OPTIONS; }
