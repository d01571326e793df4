opal_layer(opal_layout)
