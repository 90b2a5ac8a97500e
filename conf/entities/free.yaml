# A vector per entity, initialized randomly.
name: free
own: true  # each entity has a row in the entity table
words: false  # add the mean of the word vectors of the entity's name or description
vectors: null  # a GloVe or word2vec text file that initializes the word vectors
encoder: null  # a sentence encoder, by hub name or directory, that initializes the entity table
length: 1.0  # the mean norm that pretrained vectors are scaled to
