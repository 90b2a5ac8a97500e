# nyt with no Freebase fact to train on, tested on the relations that its rules infer.
defaults: [nyt, _self_]
name: nyt-zero-shot
label_share: 0.0  # raise it for the few-shot curve
targets:
  - REL$/business/person/company
  - REL$/location/location/containedby
  - REL$/people/person/nationality
  - REL$/book/author/works_written
  - REL$/organization/parent/child
  - REL$/people/deceased_person/place_of_death
  - REL$/people/person/place_of_birth
  - REL$/location/neighborhood/neighborhood_of
  - REL$/people/person/parents
  - REL$/business/company/founders
  - REL$/film/film/directed_by
  - REL$/film/film/produced_by
