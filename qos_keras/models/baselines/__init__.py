"""The classical baselines, most as the WS-DREAM toolkit defines them. Nothing here imports Keras.

Each is a function, named after its model, from training observations and hyperparameters to a picklable function
that predicts index pairs. `temporal` describes the signatures of those that need time.
"""
