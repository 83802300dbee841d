"""Point clouds with true normals, sampled from meshes and generated shapes."""
