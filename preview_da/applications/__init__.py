"""Uses of the library beyond assimilation on a grid. Nothing else imports them."""
