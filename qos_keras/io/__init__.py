"""Files to data and back: tables, WS-DREAM, the download, and safe writing. Nothing here imports Keras."""
