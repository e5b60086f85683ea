#pragma once

namespace fastrl {

// Lends the kernels SciPy's BLAS, if matrices of this size would use it. Needs the GIL.
void lend_blas(int size);

}  // namespace fastrl
