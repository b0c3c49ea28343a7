"""Problems, suggestions and fixes."""
