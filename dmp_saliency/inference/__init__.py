"""From colour and depth to saliency: the predictor, model directories and backends."""
