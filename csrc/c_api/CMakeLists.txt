opal_layer(opal_c_api)
target_include_directories(opal_c_api PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(opal_c_api PRIVATE opal_sim)
