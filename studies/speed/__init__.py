"""`fewdiv bench`: the engine timed beside plain code and peer libraries, on made-up data."""
