"""A method that leaves each episode's first query unanswered."""

import torch

import fewdiv


class Shy(fewdiv.EpisodeMethod):
    def answer(self, support, labels, query):
        nearest = labels[torch.cdist(query.flatten(1), support.flatten(1)).argmin(1)]
        return [None, *nearest[1:].tolist()]
