message(FATAL_ERROR "The real tests would download GoogleTest here.")
