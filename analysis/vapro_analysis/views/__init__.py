"""What people see: findings, tables, maps and the data behind figures."""
