# An entity's vector is the mean of the word vectors of its name or description.
defaults: [free, _self_]
name: words
own: false
words: true
