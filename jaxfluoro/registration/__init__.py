"""Registration: propose starts (`search`), solve from them (`solve`), and assess (`assess`)."""
