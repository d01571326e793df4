opal_layer(opal_driver)
target_link_libraries(opal_driver PUBLIC opal_layout opal_spec opal_sim)
