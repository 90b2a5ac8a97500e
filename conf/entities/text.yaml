# A vector per entity, initialized by a sentence encoder. Needs the `text` extra.
defaults: [free, _self_]
name: text
encoder: sentence-transformers/all-MiniLM-L6-v2
