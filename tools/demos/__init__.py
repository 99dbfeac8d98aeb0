"""One module for each model, whose `demonstrate` makes data, trains, and says if the target is met."""
