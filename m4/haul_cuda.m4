# HAUL_CUDA: --with-cuda.
AC_DEFUN([HAUL_CUDA], [
HAUL_OPTIONAL([cuda], [CUDA], [cuda.h], [support CUDA memory], [${CUDA_HOME:-/usr/local/cuda}])
])
