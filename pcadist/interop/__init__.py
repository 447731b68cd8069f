"""Models for OpenCV, faiss and scikit-learn, and fronts that look like theirs."""
