/* The GPU code of every stand-in library. */
kernel void twice(global double *vector) { vector[__builtin_amdgcn_workitem_id_x()] *= 2; }
