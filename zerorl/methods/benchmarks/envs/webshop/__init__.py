"""WebShop (Yao et al., 2022) as text: search a catalogue, choose a product and its options, and buy it."""
