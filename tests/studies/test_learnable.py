from toy import make_toy

from fewdiv.studies.learnable import accuracies, train


def test_visible_factors_are_learned_and_an_invisible_one_is_not():
    store = make_toy()
    found = accuracies(train(store, steps=80), store, store.labels.test)
    assert min(found["red"], found["green"], found["blue"]) > 90
    assert found["noise"] < 70
