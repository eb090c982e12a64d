"""The loss, its gradient and its Hessian, as sums over batches of rows."""
