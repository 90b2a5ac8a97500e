"""Link prediction and triple classification, for anything that scores triples."""
