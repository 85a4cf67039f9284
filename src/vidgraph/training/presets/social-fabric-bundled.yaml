mirror: true
