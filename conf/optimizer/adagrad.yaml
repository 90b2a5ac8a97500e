# Row-wise Adagrad: a step updates only the rows that its batch read.
_target_: tercet.training.RowAdagrad
name: adagrad
lr: 0.1
lr_decay: 1.0  # multiplies the learning rate after each epoch, unless a scheduler is selected
matrix_lr_scale: 1.0  # multiplies the learning rate of matrices and tensors; row-wise optimizers only
weight_decay: 0.0  # decoupled, on the rows that a step updates
