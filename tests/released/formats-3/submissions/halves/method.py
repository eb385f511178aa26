"""A method that trains on the images' halves by red and by green."""

import fewdiv


class Halves(fewdiv.PartitionMethod):
    presets = {budget: {"meta_steps": 2, "image_size": 16} for budget in ("smoke", "quick")}

    def partition(self, data, run):
        colours = data.images(slice(None)).mean((2, 3)).T
        return [(colour > colour.mean()).long() for colour in colours[:2]]
