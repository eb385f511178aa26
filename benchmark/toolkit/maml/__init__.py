"""The four-block network and the meta-learners that train it, differentiated by hand."""
