"""params.yaml, typed. One file a section, so that an edit to one reruns only its stage."""
