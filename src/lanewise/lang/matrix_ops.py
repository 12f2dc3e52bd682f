"""The methods of vectors and matrices, as functions."""

from .._frontend.matrix import Matrix

all, any, cast, cols, cross = Matrix.all, Matrix.any, Matrix.cast, Matrix.cols, Matrix.cross
determinant, diag, dot, fill, inverse = Matrix.determinant, Matrix.diag, Matrix.dot, Matrix.fill, Matrix.inverse
matmul, max, min, norm, norm_inv = Matrix.__matmul__, Matrix.max, Matrix.min, Matrix.norm, Matrix.norm_inv
norm_sqr, normalized, outer_product, rows = Matrix.norm_sqr, Matrix.normalized, Matrix.outer_product, Matrix.rows
sum, trace, transpose = Matrix.sum, Matrix.trace, Matrix.transpose
