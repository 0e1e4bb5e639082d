# Puts each HTML report together from the files of golden/report/page/, as a C++ string literal in golden/report/page/NAME.inc.
function(embed_page name)
  set(folder ${PROJECT_SOURCE_DIR}/golden/report/page)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE script_files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/page.html ${folder}/page.css ${script_files})

  set(script "")
  foreach(script_file IN LISTS script_files)
    file(READ ${script_file} text)
    string(APPEND script "${text}\n")
  endforeach()
  file(READ ${folder}/page.css style)
  file(READ ${folder}/page.html page)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/golden/report/page/${name}.inc CONTENT "R\"page(${page})page\"\n" @ONLY)
endfunction()

embed_page(report elements.js table.js network.js depth_chart.js graph.js outputs.js samples.js app.js report.js)
embed_page(check elements.js table.js network.js graph.js check.js)
embed_page(suite elements.js table.js suite.js)
