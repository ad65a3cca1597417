"""The whole job, in names, units and dates: train, save, load, assimilate, forecast, verify."""
