# Riedel et al. 2013: entity pairs by text patterns and Freebase relations. Rules: Rocktäschel et al. 2015.
defaults: [_graph, _self_]
name: nyt
files:
  matrix: nyt/naacl2013.txt.zip
  gold: nyt/naacl2013.gold.tsv
  rules: nyt/filtered.txt
separator: tab
header: false
quotes: false
held_out: 0.1  # the fraction of entity pairs whose Freebase facts form the validation split
label_share: 1.0  # the fraction of the other Freebase facts that is used for training
targets:  # the relations that are tested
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
  - REL$/sports/sports_team/league
  - REL$/sports/sports_team/arena_stadium
  - REL$/sports/sports_team_owner/teams_owned
  - REL$/broadcast/broadcast/area_served
  - REL$/architecture/structure/architect
  - REL$/music/composer/compositions
  - REL$/people/person/religion
