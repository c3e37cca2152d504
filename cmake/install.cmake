# "cmake --install" and the Debian package. Only the package holds the service and its /etc.
include(GNUInstallDirs)
set(packaging "${PROJECT_SOURCE_DIR}/packaging")
set(made "${PROJECT_BINARY_DIR}/packaging")
set(share "${CMAKE_INSTALL_DATADIR}")

install(TARGETS pacer)
install(FILES README.md LICENSE NOTICE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES "${packaging}/completion/pacer.bash" RENAME pacer
  DESTINATION "${share}/bash-completion/completions")
install(FILES "${packaging}/completion/_pacer" DESTINATION "${share}/zsh/vendor-completions")
install(FILES "${packaging}/completion/pacer.fish" DESTINATION "${share}/fish/vendor_completions.d")
install(FILES "${packaging}/grafana.json" DESTINATION "${share}/pacer")

# The program writes these two, so a cross build goes without.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT CMAKE_CROSSCOMPILING)
  file(MAKE_DIRECTORY "${made}")
  add_custom_command(OUTPUT "${made}/pacer.1.gz" "${made}/pacer.schema.json"
    COMMAND "${packaging}/manpage" $<TARGET_FILE:pacer> > "${made}/pacer.1"
    COMMAND gzip -9nf "${made}/pacer.1"
    COMMAND pacer schema > "${made}/pacer.schema.json"
    DEPENDS pacer "${packaging}/manpage")
  add_custom_target(reference ALL DEPENDS "${made}/pacer.1.gz" "${made}/pacer.schema.json")
  install(FILES "${made}/pacer.1.gz" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
  install(FILES "${made}/pacer.schema.json" DESTINATION "${share}/pacer")
endif()

set(service COMPONENT service EXCLUDE_FROM_ALL)
install(FILES "${packaging}/debian/pacer.service" DESTINATION /lib/systemd/system ${service})
install(FILES "${packaging}/debian/pacer.yaml" DESTINATION /etc/pacer ${service})
install(FILES LICENSE RENAME copyright TYPE DOC ${service})

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The pacer project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gateway that keeps LLM features inside their budgets")
set(CPACK_PACKAGE_DESCRIPTION "pacer stands between an application's OpenAI or Anthropic SDK and its models.
It enforces each feature's latency, cost and error budget, and says why calls are slow.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, passwd, tzdata")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(name conffiles postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${packaging}/debian/${name}")
endforeach()
include(CPack)
