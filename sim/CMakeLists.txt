opal_layer(opal_sim)
target_link_libraries(opal_sim PUBLIC opal_spec PRIVATE opal_kernels SystemC Threads::Threads)
