"""An LSTM with attention on sequences of numbers, built from the BiLSTM's parts."""
