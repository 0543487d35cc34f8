"""Previous-token, duplicate-token and induction heads: from weights, behaviour and ablation."""
